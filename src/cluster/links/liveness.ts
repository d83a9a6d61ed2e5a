/** How often a node pings each peer, and looks whether it has heard from it. */
export const BEAT_MILLISECONDS = 250;
/** After this much silence a link is closed. A handshake has as long to finish. */
export const SILENCE_MILLISECONDS = 2000;
/** A peer that heard this node so recently cannot yet have given up on it, even if its clock runs fast. */
export const FRESH_MILLISECONDS = 1500;
