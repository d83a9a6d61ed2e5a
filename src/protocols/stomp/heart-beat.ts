/** A `heart-beat` header: how often its sender can send, and wants to receive, in milliseconds. 0 means never. */
export type HeartBeat = readonly [sendMs: number, receiveMs: number];

/** The periods that apply to the side which offered `own`. */
export function negotiateHeartBeat(own: HeartBeat, peer: HeartBeat = [0, 0]): HeartBeat {
  const agree = (first: number, second: number) => (first === 0 || second === 0 ? 0 : Math.max(first, second));
  return [agree(own[0], peer[1]), agree(own[1], peer[0])];
}
