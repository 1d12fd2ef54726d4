/** Splits messages for Jupyter, whose server closes a WebSocket on a message over 10 MiB. */

import { CHUNK_BYTES } from "../python_constants.ts";

/** The position of a chunk in its message. */
export interface ChunkHeader {
  index: number;
  count: number;
}

/** Yields the header and bytes of each chunk of `message`. */
export function* splitMessage(
  message: Uint8Array<ArrayBuffer>,
): Generator<[ChunkHeader, ArrayBuffer]> {
  const count = Math.ceil(message.length / CHUNK_BYTES);
  for (let index = 0; index < count; index++) {
    yield [{ index, count }, message.slice(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES).buffer];
  }
}

/** Joins chunks that arrive in order. */
export class MessageAssembler {
  #chunks: Uint8Array[] = [];

  /** Returns the message once its last chunk is added, unless an earlier chunk was missed. */
  addChunk({ index, count }: ChunkHeader, chunk: Uint8Array): Uint8Array | null {
    if (index === 0) this.#chunks = [];
    if (index !== this.#chunks.length) return null;
    this.#chunks.push(chunk);
    if (this.#chunks.length < count) return null;
    const chunks = this.#chunks.splice(0);
    if (count === 1) return chunk;
    const message = new Uint8Array(chunks.reduce((total, { length }) => total + length, 0));
    let offset = 0;
    for (const part of chunks) {
      message.set(part, offset);
      offset += part.length;
    }
    return message;
  }
}
