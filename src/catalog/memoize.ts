/** A cache that starts afresh when it is full. */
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
