"""Hugging Face language models: loading, text batches and feed-forward blocks."""
