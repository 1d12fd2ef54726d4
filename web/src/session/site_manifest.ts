/** The files of a static site, and the messages between its page and its worker. */

/** What `bendlab publish` writes into a page. Paths are relative to the page. */
export interface SiteManifest {
  worker: string;
  engine: {
    loader: string;
    glue: string;
    wasm: string;
    stdlib: string;
    archives: string[];
    /** A zip of the libraries that read users' files, which are imported on first use. */
    readers: string;
    lock: object;
  };
  /** For each published scene: a prerendered reply, and the SHA-256 of the scene's link. */
  prerendered: { file: string; link: string | null }[];
  /** The index of the scene that this page opens, unless its address names another. */
  initial_index: number;
  /** The `published=` link of that scene if it is too large for a `scene=` link, or else "". */
  link: string;
}

/** The first message to the worker. Each later one is a request. */
export interface WorkerConfig {
  manifest: SiteManifest;
  baseUrl: string;
}

/** A message from the worker to the page. */
export type WorkerMessage = { reply: Uint8Array } | { started: true } | { error: string };

/** Fetches and decompresses one of the site's gzipped files. Throws on an HTTP error. */
export async function fetchGzipped(url: URL | string, mediaType = ""): Promise<Response> {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url}: ${response.status} ${response.statusText}`);
  const body = response.body!.pipeThrough(new DecompressionStream("gzip"));
  return new Response(body, { headers: { "Content-Type": mediaType } });
}
