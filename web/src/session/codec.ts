/** MessagePack, with typed arrays as extension types. */

import { decode, encode, ExtensionCodec } from "@msgpack/msgpack";
import type { Reply, Request } from "../generated/wire.ts";
import { ARRAY_TYPES } from "../python_constants.ts";

const ARRAY_CONSTRUCTORS = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};

/** Serializes `request` into a buffer of its own, which a transport may transfer. */
export function encodeRequest(request: Request): Uint8Array<ArrayBuffer> {
  return encode(request, { ignoreUndefined: true }).slice();
}

/** Deserializes a reply. An array's extension type is its dtype's index in `ARRAY_TYPES`. */
export function decodeReply(message: Uint8Array): Reply {
  const extensionCodec = new ExtensionCodec();
  for (const [type, dtype] of ARRAY_TYPES.entries()) {
    extensionCodec.register({
      type,
      encode: () => null,
      // The copy aligns the bytes.
      decode: (bytes) => new ARRAY_CONSTRUCTORS[dtype](bytes.slice().buffer),
    });
  }
  return decode(message, { extensionCodec }) as Reply;
}
