// Loaded before each test file. A block that is used after its return to the pool then shows at once, as garbage.
import { BlockPool } from "../../src/bytes/block-pool.ts";

const give = Reflect.get(BlockPool.prototype, "give");
BlockPool.prototype.give = function (block) {
  if (block.loans === 0) block.bytes.fill(0xdb);
  give.call(this, block);
};
