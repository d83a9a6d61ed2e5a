/**
 * Leveret's extension for moving messages in from another broker. An administrator's channel in confirm mode binds a
 * queue to this name. No binding is made: from then on, all that the channel publishes goes to the end of that queue as
 * it is, with no routing, and the `mandatory` bit says that the message may have been delivered before. A publish
 * to this exchange itself is no message: its body is the AMQP 1.0 envelope of the next.
 */
export const RESTORE_EXCHANGE = "amq.leveret.restore";
