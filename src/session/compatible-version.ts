/**
 * The version of RabbitMQ that Leveret announces in handshakes, the HTTP API and exported definitions. Clients choose
 * features by it, and RabbitMQ reads it from an export to know how the passwords are hashed.
 */
export const COMPATIBLE_VERSION = "3.13.0";
