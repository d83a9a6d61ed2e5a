import type { QueueLog } from "./queue-log.ts";

/** A typed key into a log's metadata: JSON values that are stored and replicated along with the log's messages. */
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

  /** Returns a function like `read` that parses the value only when it has changed, for callers that read it often. */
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
