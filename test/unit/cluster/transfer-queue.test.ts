import { expect, test, vi } from "vitest";
import { PeerWindow } from "../../../src/replication/peer-window.ts";
import { TransferQueue } from "../../../src/replication/transfer-queue.ts";
import { systemClock } from "../../../src/runtime/clock.ts";
import { Turn } from "../../../src/runtime/turn.ts";

const PIECE_BYTES = 1024;

test.for([
  { remainingBytes: 100 * PIECE_BYTES, atOnce: 4 },
  { remainingBytes: PIECE_BYTES / 4, atOnce: 16 },
  { remainingBytes: 0, atOnce: 64 },
])("$atOnce transfers of $remainingBytes bytes wait for the disk together", async ({ remainingBytes, atOnce }) => {
  const queue = new TransferQueue(new Turn(systemClock), new PeerWindow(Infinity), PIECE_BYTES);
  const begun = new Set<number>();
  for (let index = 0; index < 100; index++) {
    const step = () => (begun.add(index), false);
    queue.add({ stage: "sending", isUrgent: false, remainingBytes, ask() {}, step });
  }
  await vi.waitFor(() => expect(begun.size).toBeGreaterThan(0));
  expect(begun.size).toBe(atOnce);
});
