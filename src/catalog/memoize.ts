/** Looks `key` up in `cache`, or computes and adds it. A full cache is emptied, and `undefined` is never cached. */
export function memoize<Value>(
  cache: Map<string, Value>,
  capacity: number,
  key: string,
  compute: (key: string) => Value,
): Value {
  const known = cache.get(key);
  if (known !== undefined) return known;
  const value = compute(key);
  if (cache.size >= capacity) cache.clear();
  if (value !== undefined) cache.set(key, value);
  return value;
}
