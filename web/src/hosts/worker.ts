/** A static site's session: Python, run by Pyodide in a Web Worker. */

import { fetchGzipped, type WorkerConfig, type WorkerMessage } from "../session/site_manifest.ts";

function sendMessage(message: WorkerMessage, transfer: Transferable[] = []): void {
  postMessage(message, { transfer });
}

function reportFailure(event: Event, error: unknown): void {
  event.preventDefault();
  console.error(error);
  // The last line of a Python traceback names the exception.
  sendMessage({ error: String(error).trim().split("\n").at(-1)! });
}

async function startSession({ manifest, baseUrl }: WorkerConfig) {
  const { engine, initial_index: initialIndex } = manifest;
  const resolveUrl = (path: string) => new URL(path, baseUrl).href;
  const fetchBlob = async (path: string, mediaType?: string) =>
    (await fetchGzipped(resolveUrl(path), mediaType)).blob();
  const fetchBuffer = async (path: string) => (await fetchBlob(path)).arrayBuffer();

  const archives = Promise.all(engine.archives.map(fetchBuffer));
  const [{ loadPyodide }, glue, stdlib, wasm] = await Promise.all([
    import(resolveUrl(engine.loader)),
    fetchBlob(engine.glue, "text/javascript").then((code) => import(URL.createObjectURL(code))),
    fetchBlob(engine.stdlib),
    fetchBlob(engine.wasm),
  ]);
  // This downloads while Python starts, and is imported from the zip without unpacking.
  const readers = fetchBuffer(engine.readers);

  // Pyodide fetches these two itself. Once `fetch` is replaced, the worker can fetch nothing else.
  const prefetched = new Map([
    [resolveUrl("pyodide.asm.wasm"), wasm],
    [resolveUrl("python_stdlib.zip"), stdlib],
  ]);
  globalThis.fetch = (url: RequestInfo | URL) => {
    const headers = { "Content-Type": "application/wasm" };
    return Promise.resolve(new Response(prefetched.get(String(url)), { headers }));
  };
  const python = await loadPyodide({
    indexURL: resolveUrl("."),
    createPyodideModule: glue.default,
    lockFileContents: engine.lock,
  });
  prefetched.clear();

  for (const archive of await archives) python.unpackArchive(archive, "zip");
  const handleRequest = python.pyimport("bendlab.hosts.site.worker").start("library", initialIndex);
  python.FS.writeFile("/readers.zip", new Uint8Array(await readers));
  python.runPython("import sys; sys.path.append('/readers.zip')");
  onmessage = ({ data }) => {
    const replyProxy = handleRequest(data);
    const reply = replyProxy.toJs();
    replyProxy.destroy();
    sendMessage({ reply }, [reply.buffer]);
  };
  sendMessage({ started: true });
}

addEventListener("error", (event) => reportFailure(event, event.error));
addEventListener("unhandledrejection", (event) => reportFailure(event, event.reason));
onmessage = ({ data }) => startSession(data);
