import { gzipSync } from "node:zlib";
import { entryOf } from "./streams.ts";

export const PACKED_BODIES = [
  "first of three ".repeat(30),
  "The quick brown fox jumps over the lazy dog, and then it runs far off.",
  "first of three",
];
export const PLAIN_ENTRIES = Buffer.concat(PACKED_BODIES.map(entryOf));

/** By compression. The last three were made by snappy-java's `SnappyFramedOutputStream`, `lz4` and `zstd`. */
export const PACKED_ENTRIES = [
  PLAIN_ENTRIES,
  gzipSync(PLAIN_ENTRIES),
  ...[
    "/wYAAHNOYVBwWQCgAAC0of4YugRoAAABygBTdbAAAAHCZmlyc3Qgb2YgdGhyZWUg/g8A/g8A/g8A/g8A/g8A/g8Ayg8ADAAAAE4pzvBMAEZUaGUgcXVpY2sgYnJvd24gZm94IGp1bXBzIG92ZXIgdGhlIGxhenkgZG9nLCBhbmQgdGhlbiBpdCBydW5zIGZhciBvZmYuAAAAFgBFIDwADmZpcnN0IG9mIHRocmVl",
    "BCJNGHxAOgIAAAAAAACFggAAAP8MAAABygBTdbAAAAHCZmlyc3Qgb2YgdGhyZWUgDwD/oUIAAABOzgHwIwBGVGhlIHF1aWNrIGJyb3duIGZveCBqdW1wcyBvdmVyIHRoZSBsYXp5IGRvZywgYW5kEgDzB24gaXQgcnVucyBmYXIgb2ZmLgAAABZSABUOEQJQdGhyZWXbVrGpAAAAADVrQWs=",
    "KLUv/QQAnQMAgoYXH5ArHbPvd3dnbFu79/StZFu7/aVoH+0lsUV0dko+cacMwLYAUb8Iv7LtmXo2iR5IaPMJBTF+iX0Pol+ORlNcoviM6B6+QKj2+CXDwATbv9vEjnq2VqHl2JVW8OXYAQUAFEQKVfAmNQtGU4wMK+ocA8qZygA=",
  ].map((text) => Buffer.from(text, "base64")),
];
