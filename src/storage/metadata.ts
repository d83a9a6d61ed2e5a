import type { QueueLog } from "./queue-log.ts";

/** Names one value that is kept in a log beside its messages, as JSON. It is stored and replicated as they are. */
export class MetadataKey<Value> {
  readonly name: string;

  constructor(name: string) {
    this.name = name;
  }

  isIn(log: QueueLog): boolean {
    return log.metadata.has(this.name);
  }

  read(log: QueueLog): Value | undefined {
    const text = log.metadata.get(this.name);
    return text === undefined ? undefined : (JSON.parse(text) as Value);
  }

  /** For a value that is read with every entry: the function parses it only when it has changed. */
  readerOf(log: QueueLog): () => Value | undefined {
    let text: string | undefined;
    let value: Value | undefined;
    return () => {
      const current = log.metadata.get(this.name);
      if (current !== text) value = this.read(log);
      text = current;
      return value;
    };
  }

  write(log: QueueLog, value: Value): void {
    log.setMetadata(this.name, JSON.stringify(value));
  }

  /** Like `write`, but it makes no entry: the value reaches the disk only with a checkpoint. */
  writeInMemory(log: QueueLog, value: Value): void {
    log.applyMetadata(this.name, JSON.stringify(value));
  }

  remove(log: QueueLog): void {
    log.setMetadata(this.name, "");
  }
}
