/** The page as the local server hosts it. */

import { AddressStore } from "../session/address_store.ts";
import { readItem, writeItem } from "../session/web_storage.ts";
import type { Transport } from "../session/transport.ts";
import {
  PUBLIC_PROTOCOL,
  RESTRICTED_PROTOCOL,
  TOKEN_PROTOCOL_PREFIX,
} from "../python_constants.ts";
import { mount } from "../mount.tsx";

/** Local storage belongs to one port. A cookie would be sent to every port of 127.0.0.1. */
const TOKEN_KEY = "bendlab-token";
const RECONNECT_DELAY_MS = 500;
const RESTRICTED_MESSAGE = "This tab lacks the server’s current token, so it cannot open the " +
  "scene that the server was started with. Open the address that Bendlab printed.";

/** The tokens in the address and in storage. Either may be from an earlier server. */
function getTokens(): string[] {
  const addressToken = new URLSearchParams(location.search).get("token");
  const tokens = new Set([addressToken ?? "", readItem("localStorage", TOKEN_KEY) ?? ""]);
  return [...tokens].filter((token) => /^\w+$/.test(token));
}

/** Moves an accepted token from the address, which users copy, to storage. */
function storeToken(token: string): void {
  if (!writeItem("localStorage", TOKEN_KEY, token)) return;
  if (location.search) history.replaceState(null, "", location.pathname + location.hash);
}

/** A WebSocket that keeps trying, so that the page outlives a restart of the server. */
function createSocketTransport(url: string): Transport {
  let socket: WebSocket;
  let reconnectTimer: ReturnType<typeof setTimeout>;
  const listeners = new AbortController();
  return {
    start(events) {
      // A link holds its own scene, so it needs no token.
      let needsToken = !location.hash;
      const connect = () => {
        const tokenProtocols = getTokens().map((token) => TOKEN_PROTOCOL_PREFIX + token);
        socket = new WebSocket(url, [PUBLIC_PROTOCOL, RESTRICTED_PROTOCOL, ...tokenProtocols]);
        socket.binaryType = "arraybuffer";
        socket.onopen = () => {
          const { protocol } = socket;
          if (protocol.startsWith(TOKEN_PROTOCOL_PREFIX)) {
            storeToken(protocol.slice(TOKEN_PROTOCOL_PREFIX.length));
            needsToken = true;
          }
          events.onOpen(
            protocol === RESTRICTED_PROTOCOL && needsToken ? RESTRICTED_MESSAGE : undefined,
          );
        };
        socket.onmessage = (event) => events.onMessage(new Uint8Array(event.data));
        socket.onclose = () => {
          events.onClose(
            "The lab’s server has stopped. Your work is kept; start it again to go on.",
          );
          reconnectTimer = setTimeout(connect, RECONNECT_DELAY_MS);
        };
      };
      // Another tab has opened the restarted server's address, so this one can use its token.
      addEventListener("storage", ({ key }) => {
        if (key !== TOKEN_KEY || socket.protocol !== RESTRICTED_PROTOCOL) return;
        clearTimeout(reconnectTimer);
        socket.onclose = null;
        socket.onmessage = null;
        socket.close();
        events.onClose("Reconnecting…");
        connect();
      }, { signal: listeners.signal });
      connect();
    },
    send: (message) => socket.send(message),
    stop() {
      clearTimeout(reconnectTimer);
      listeners.abort();
      socket.onclose = null;
      socket.close();
    },
  };
}

mount(document.getElementById("lab")!, createSocketTransport(`ws://${location.host}/session`), {
  store: new AddressStore(),
  isWholePage: true,
});
