/** The broker cannot start, for a reason that its user can mend. The message is one line, with cause and cure. */
export class StartupError extends Error {
  override readonly name = "StartupError";
}
