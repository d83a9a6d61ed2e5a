/** Spells out the characters with which a name could forge a line or steer a terminal. */
export function escapeControls(text: string): string {
  const escape = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, escape);
}
