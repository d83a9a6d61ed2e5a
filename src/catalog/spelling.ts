import { closest } from "fastest-levenshtein";

/** The known word that `word` is most likely a misspelling of. */
export function nearestSpelling(word: string, known: Iterable<string>): string {
  return closest(word.toLowerCase(), [...known]);
}
