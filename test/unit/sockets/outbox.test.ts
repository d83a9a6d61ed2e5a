import { Writable } from "node:stream";
import { expect, test } from "vitest";
import { BlockPool } from "../../../src/bytes/block-pool.ts";
import { systemClock } from "../../../src/runtime/clock.ts";
import { Turn } from "../../../src/runtime/turn.ts";
import { Outbox } from "../../../src/sockets/outbox.ts";

test("a lent block is not reused until a slow peer has taken its bytes", () => {
  const waiting: { parts: { chunk: Buffer }[]; done: () => void }[] = [];
  const socket = new Writable({ writev: (parts, done) => void waiting.push({ parts, done }) });
  const pool = new BlockPool();
  const outbox = new Outbox(socket, new Turn(systemClock), pool);
  const page = pool.take(4096);
  page.bytes.write("..body..");

  outbox.open().bytes(Buffer.from("<"));
  outbox.lend(page, 2, 4);
  outbox.open().bytes(Buffer.from(">"));
  pool.give(page);
  pool.take(4096).bytes.fill(0);
  outbox.flush();
  pool.take(4096).bytes.fill(0);

  const [{ parts, done }] = waiting;
  expect(parts.map(({ chunk }) => chunk.toString()).join("")).toBe("<body>");
  done();
  expect(pool.take(4096)).toBe(page);
});
