type LogMethod = (fields: object, message: string) => void;

/** Messages are fixed texts. Whatever a client chose, such as a name, goes in the fields, which are escaped. */
export interface Logger {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
  /** Like `info`, for lines that come in bursts: they may be written together, a moment later. */
  infoBatched?: LogMethod;
}

const ignore: LogMethod = () => {};

export const silentLogger: Logger = { debug: ignore, info: ignore, warn: ignore, error: ignore };
