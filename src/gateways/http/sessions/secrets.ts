import { createCipheriv, createDecipheriv, createHmac, randomBytes } from "node:crypto";

const CIPHER = "aes-256-gcm";
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/** What follows from a session's cookie and key: the id under which it is stored, and the means to read it. */
export class SessionSecrets {
  readonly id: string;
  readonly #cipherKey: Buffer;

  constructor(cookie: string, key: string) {
    const derive = (purpose: string): Buffer => createHmac("sha256", `${cookie}\n${key}`).update(purpose).digest();
    this.id = derive("id").toString("base64url");
    this.#cipherKey = derive("cipher");
  }

  seal(value: object): string {
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv(CIPHER, this.#cipherKey, nonce);
    const text = [cipher.update(JSON.stringify(value)), cipher.final()];
    return Buffer.concat([nonce, cipher.getAuthTag(), ...text]).toString("base64");
  }

  /** Throws if `sealed` has been altered. */
  unseal(sealed: string): unknown {
    const bytes = Buffer.from(sealed, "base64");
    const nonce = bytes.subarray(0, NONCE_BYTES);
    const decipher = createDecipheriv(CIPHER, this.#cipherKey, nonce, { authTagLength: TAG_BYTES });
    decipher.setAuthTag(bytes.subarray(NONCE_BYTES, NONCE_BYTES + TAG_BYTES));
    const text = [decipher.update(bytes.subarray(NONCE_BYTES + TAG_BYTES)), decipher.final()];
    return JSON.parse(Buffer.concat(text).toString());
  }
}
