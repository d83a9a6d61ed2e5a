import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  canWriteHeader,
  FrameError,
  FrameReader,
  FrameWriter,
  stomp12,
} from "../../../../src/protocols/stomp/index.ts";

const seeded = { seed: 61613, numRuns: 400 };
const anyVersion = fc.constantFrom("1.0", "1.1", "1.2");
const anyText = fc.string({ unit: fc.constantFrom("😀", ..."abcnr:\\\r\n é\uFEFF\t".split("")), maxLength: 8 });
const anyFrame = fc.record({
  command: fc.constantFrom("SEND", "MESSAGE", "CONNECT", "X"),
  headers: fc.array(fc.tuple(fc.oneof(anyText, fc.constantFrom("__proto__", "constructor", "7")), anyText), {
    maxLength: 5,
  }),
  body: fc.option(fc.uint8Array({ maxLength: 700 }), { nil: undefined }),
  repeats: fc.integer({ min: 1, max: 3 }),
});
const anySizes = fc.array(fc.oneof(fc.integer({ min: 1, max: 9 }), fc.integer({ min: 1, max: 2000 })), {
  minLength: 1,
});

function collect(options = {}, version = "1.2") {
  const frames = [];
  const reader = new FrameReader((command, headers, body) => {
    frames.push([command, { ...headers }, Buffer.from(body).toString("latin1")]);
    options.afterFrame?.(reader);
  }, options);
  reader.version = version;
  return { frames, reader };
}

function read(text, options?, version?) {
  const { frames, reader } = collect(options, version);
  reader.push(Buffer.from(text));
  return frames;
}

/** Like a socket that reads into one buffer, and so overwrites each chunk. */
function feed(reader, bytes, sizes, between = () => {}) {
  const buffer = Buffer.alloc(2003).subarray(3);
  for (let at = 0, turn = 0; at < bytes.length; turn++) {
    const chunk = bytes.subarray(at, (at += sizes[turn % sizes.length]));
    buffer.set(chunk);
    reader.push(buffer.subarray(0, chunk.length));
    buffer.fill(0xee);
    between();
  }
}

function write(version, ...frame) {
  const writer = new FrameWriter();
  writer.version = version;
  writer.write(...frame);
  return Buffer.from(writer.take()).toString();
}

test("frames survive any version, split and pause, on a transport that reuses its buffer", () => {
  fc.assert(
    fc.property(anyVersion, fc.array(anyFrame), anySizes, fc.boolean(), (version, sent, sizes, pauses) => {
      const writer = new FrameWriter();
      writer.version = version;
      const expected = [];
      for (const { command, headers: entries, body, repeats } of sent) {
        const escaping = command === "CONNECT" ? "1.0" : version;
        const headers = Object.fromEntries(entries.filter(([name, value]) => canWriteHeader(escaping, name, value)));
        for (let count = 0; count < repeats; count++) {
          writer.write(command, headers, body);
          if (count === 1) writer.writeHeartBeat();
          const length = body && { "content-length": String(body.length) };
          expected.push([command, { ...headers, ...length }, Buffer.from(body ?? []).toString("latin1")]);
        }
      }
      const { frames, reader } = collect({ afterFrame: (paused) => pauses && paused.pause() }, version);
      feed(reader, writer.take(), sizes, () => reader.resume());
      for (const _ of expected) reader.resume();
      expect(frames).toEqual(expected);
    }),
    seeded,
  );
});

test("any input gives frames or a FrameError, and the same wherever it is split", () => {
  const pieces = [
    "SEND\n",
    "ACK\r\n",
    "\n",
    "\n",
    "\r",
    "\0",
    "\n\n\0",
    "a:b\n",
    "content-length:",
    "2\n",
    ":",
    "\\",
    "c",
  ];
  const noise = fc.array(
    fc.oneof(
      { weight: 30, arbitrary: fc.constantFrom(...pieces.map((piece) => Buffer.from(piece))) },
      fc.uint8Array({ maxLength: 3 }),
    ),
    { size: "medium" },
  );
  const outcome = (bytes, sizes, version) => {
    const { frames, reader } = collect({ maxHeadBytes: 40, maxHeaders: 3, maxBodyBytes: 12 }, version);
    try {
      feed(reader, bytes, sizes);
      return { frames };
    } catch (error) {
      if (!(error instanceof FrameError)) throw error;
      return { frames, error: error.message };
    }
  };
  fc.assert(
    fc.property(anyVersion, noise, anySizes, (version, parts, sizes) => {
      const bytes = Buffer.concat(parts);
      expect(outcome(bytes, sizes, version)).toEqual(outcome(bytes, [2000], version));
    }),
    { ...seeded, numRuns: 5000 },
  );
});

test("a head that resembles earlier ones reads as it would alone", () => {
  const value = fc.constantFrom("", "1", "22", "long enough", "\\c", "é", "x\r", "a:b");
  const line = fc.tuple(fc.constantFrom("a", "a", "a", "ab"), value).map(([name, text]) => `${name}:${text}\n`);
  const frame = fc
    .tuple(
      fc.constantFrom("SEND\n", "SEND\n", "ACK\n", "X\r\n"),
      fc.array(line, { maxLength: 2 }),
      value,
      fc.constantFrom("\n", "\r\n"),
    )
    .map(([command, lines, id, blank]) => `${command}id:${id}\n${lines.join("")}${blank}body\0`);
  fc.assert(
    fc.property(anyVersion, fc.array(frame, { size: "medium" }), (version, frames) => {
      expect(read(frames.join(""), {}, version)).toEqual(frames.flatMap((text) => read(text, {}, version)));
    }),
    seeded,
  );
});

describe("reading", () => {
  test.each([
    ["1.0", "SEND\na:b\\n:c\n\n\0", { a: "b\\n:c" }],
    ["1.1", "SEND\na\\c:\\n\\\\n\r\n\n\0", { "a:": "\n\\n\r" }],
    ["1.2", "SEND\na:\\r\r\nb: c \n\r\n\0", { a: "\r", b: " c " }],
    ["1.0", "\r\n\nSEND\r\na:b\r\n\r\n\0\r\n", { a: "b" }],
    ["1.2", "CONNECT\npasscode:a\\tb\n\n\0", { passcode: "a\\tb" }],
    ["1.2", "SEND\na:\na:second\n\n\0", { a: "" }],
  ])("STOMP %s reads %j", (version, text, headers) => {
    expect(read(text, {}, version).map((frame) => frame[1])).toEqual([headers]);
  });

  test.each([
    ["1.2", "SEND\na:\\t\n\n\0", 'SEND: header "a" has an escape that STOMP 1.2 does not define'],
    ["1.1", "SEND\na:\\r\n\n\0", "STOMP 1.1 does not define"],
    ["1.2", "SEND\na:b\\\n\n\0", "does not define"],
    ["1.2", "SEND\nnothing\na:b\n\n\0", 'SEND: line 2 is not "name:value"'],
    ["1.2", "DISCONNECT\n\0", "before the blank line"],
    ["1.2", "SEND\ncontent-length:-1\n\n\0", 'SEND: header "content-length" must be a number of bytes, not "-1"'],
    ["1.2", "SEND\ncontent-length:1\n\né\0", 'SEND: header "content-length" is 1, but the body does not end'],
  ])("STOMP %s refuses %j", (version, text, message) => {
    expect(() => read(text, {}, version)).toThrow(message);
  });

  test("limits allow exactly their size, and refuse before the rest arrives", () => {
    const limits = { maxHeadBytes: 24, maxHeaders: 2, maxBodyBytes: 3 };
    expect(read("SEND\na:1\nb:12345678901\n\nabc\0", limits)).toHaveLength(1);
    expect(() => read("SEND\na:1\nb:123456789012\n\n", limits)).toThrow("exceed 24 bytes");
    expect(() => read("SEND\na:1\na:2\na:3\n\n", limits)).toThrow("more than 2 headers");
    expect(() => read("SEND\n\nabcd", limits)).toThrow("SEND: the body exceeds 3 bytes");
    expect(() => read("SEND\ncontent-length:4\n\n", limits)).toThrow("SEND: the body exceeds 3 bytes");
  });

  test("a content-length copied onto an ACK is ignored", () => {
    const frames = read("ACK\nid:1\ncontent-length:5\n\n\0SEND\n\nnext\0", { specification: stomp12 });
    expect(frames.map(([command, , body]) => command + body)).toEqual(["ACK", "SENDnext"]);
  });

  test("a change of version applies to the next frame, though its bytes are the same", () => {
    const frames = read("SEND\na:\\c\n\n\0".repeat(2), { afterFrame: (reader) => (reader.version = "1.0") });
    expect(frames.map((frame) => frame[1].a)).toEqual([":", "\\c"]);
  });

  test("a pause holds back the rest of a chunk", () => {
    const { frames, reader } = collect({ afterFrame: (paused) => paused.pause() });
    reader.push(Buffer.from("A\n\n\0B\n\n\0"));
    expect([frames.length, reader.bufferedBytes]).toEqual([1, 4]);
  });

  test("a listener that throws or pushes loses no frame", () => {
    const seen = [];
    const reader = new FrameReader((command, _, body) => {
      if (command === "A") reader.push(Buffer.from("C\n\nc\0"));
      seen.push(command + Buffer.from(body).toString());
      if (command === "B") throw new Error("mine");
    });
    expect(() => reader.push(Buffer.from("A\n\na\0B\n\nb\0"))).toThrow("mine");
    reader.resume();
    expect(seen).toEqual(["Aa", "Bb", "Cc"]);
  });
});

describe("writing", () => {
  test("each version has its own escapes, and content-length counts bytes", () => {
    expect(write("1.2", "SEND", { "a:": "\r\n\\", "content-length": "1" }, Buffer.from("é"))).toBe(
      "SEND\na\\c:\\r\\n\\\\\ncontent-length:2\n\né\0\n",
    );
    expect(write("1.1", "SEND", { a: "\r:" })).toBe("SEND\na:\r\\c\n\n\0\n");
    expect(write("1.0", "SEND", { a: "\\:" })).toBe("SEND\na:\\:\n\n\0\n");
  });

  test("a header that would forge another is refused, and leaves nothing behind", () => {
    const writer = new FrameWriter();
    expect(() => writer.write("CONNECT", { login: "a\nhost:b" })).toThrow('CONNECT: header "login" holds');
    expect(() => writer.write("SEND", { a: "\0" })).toThrow('SEND: header "a" holds');
    expect(writer.length).toBe(0);
  });

  test("a buffer is used again only after it is given back", () => {
    const writer = new FrameWriter();
    const [first, second] = ["A", "B"].map((command) => (writer.write(command, {}), writer.take()));
    expect(second.buffer === first.buffer).toBe(false);
    writer.recycle(first);
    writer.write("C", {});
    expect(writer.take().buffer).toBe(first.buffer);
  });
});
