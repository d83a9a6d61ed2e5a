import fc from "fast-check";
import { generate } from "mqtt-packet";
import { expect, test } from "vitest";
import { Block } from "../../../../src/bytes/block.ts";
import { ByteWriter } from "../../../../src/bytes/byte-writer.ts";
import { writeBinary } from "../../../../src/protocols/mqtt/fields.ts";
import { PacketReader } from "../../../../src/protocols/mqtt/packet-reader.ts";
import { writePublish } from "../../../../src/protocols/mqtt/packet-writer.ts";
import { decodeForwarded, encodeForwarded } from "../../../../src/protocols/mqtt/properties.ts";
import { splitFilter } from "../../../../src/protocols/mqtt/topics.ts";

const publishes = fc.record({
  topic: fc.string({ minLength: 1, unit: "grapheme" }),
  messageId: fc.integer({ min: 1, max: 65_535 }),
  payload: fc.nat(20_000).map((length) => Buffer.alloc(length, "abc")),
});
const encode = (publish) => generate({ cmd: "publish", qos: 1, dup: false, retain: false, ...publish });

test("PUBLISH is written as mqtt-packet writes it", () => {
  const check = ({ topic, messageId, payload }) => {
    const writer = new ByteWriter();
    const head = { topic: new Block(writeBinary(new ByteWriter(), topic).written()), properties: Block.EMPTY };
    writePublish(writer, 0b10, head, messageId, { body: new Block(payload), bodyStart: 0, bodyLength: payload.length });
    expect(writer.written().equals(encode({ topic, messageId, payload }))).toBe(true);
  };
  fc.assert(fc.property(publishes, check), { seed: 1 });
});

test("packets are read the same wherever the network splits them, and when they are put off", () => {
  const check = (sent, pieceBytes) => {
    const bytes = new Block(Buffer.concat(sent.map(encode)));
    const ids: number[] = [];
    let offers = 0;
    const take = (_head, { view }, start) =>
      ++offers % 2 === 0 && ids.push(view.getUint16(start + 2 + view.getUint16(start))) > 0;
    const reader = new PacketReader({ isPaused: false, take }, Infinity);
    for (let start = 0; start < bytes.length;)
      start = reader.read(bytes, start, Math.min(start + pieceBytes, bytes.length));
    expect(ids).toEqual(sent.map(({ messageId }) => messageId));
  };
  fc.assert(fc.property(fc.array(publishes), fc.integer({ min: 1, max: 30_000 }), check), { seed: 1 });
});

test("a message's properties keep their order", () => {
  const bytes = Buffer.from("26000161000131" + "0101" + "26000162000132", "hex");
  expect(encodeForwarded(decodeForwarded(bytes))).toEqual(bytes);
});

test("a wildcard is a whole level, and a shared filter has a group", () => {
  const valid = ["#", "+", "/", "+/+/#", "a/+/b", "$share/g/#", "$share/g//"];
  const invalid = [
    "",
    "a#",
    "#/",
    "##",
    "#\n",
    "a+",
    "+a",
    "++",
    "+#",
    "$share/g",
    "$share/g/",
    "$share//a",
    "$share/+/a",
  ];
  expect([...valid, ...invalid].filter((text) => splitFilter(text))).toEqual(valid);
  expect(splitFilter("$share/g/a/+")).toEqual({ group: "g", filter: "a/+" });
});
