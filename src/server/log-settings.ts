export const LOG_LEVELS = ["debug", "info", "warn", "error", "silent"] as const;
export const LOG_FORMATS = ["text", "json"] as const;

export interface LogSettings {
  level?: (typeof LOG_LEVELS)[number];
  /** By default, text on a terminal and JSON lines elsewhere. */
  format?: (typeof LOG_FORMATS)[number];
}
