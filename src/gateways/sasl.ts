import type { Login } from "../access/login-throttle.ts";
import { MalformedError } from "../bytes/byte-reader.ts";
import { decodeTable } from "../protocols/amqp091/field-table.ts";
import { asText } from "../protocols/amqp091/field-value.ts";
import { type CertificateLogin, userNameIn } from "../sockets/certificate-login.ts";
import type { Peer } from "../sockets/listener.ts";

export interface SaslSettings {
  /** Which part of a client's certificate is its user name, under the EXTERNAL mechanism. */
  readonly certificateLogin: CertificateLogin;
  /** Who a client is under the ANONYMOUS mechanism. */
  readonly anonymousLogin: { readonly user: string; readonly password: string } | false;
  readonly mechanisms: readonly string[];
}

export function offeredMechanisms(settings: SaslSettings, peer: Peer): string[] {
  return settings.mechanisms.filter(
    (mechanism) =>
      (mechanism !== "EXTERNAL" || peer.certificate) && (mechanism !== "ANONYMOUS" || settings.anonymousLogin),
  );
}

/** Returns nothing if the response is not one that the mechanism can give. */
export function readLogin(mechanism: string, response: Buffer, peer: Peer, settings: SaslSettings): Login | undefined {
  const { address, isLocal, certificate } = peer;
  if (mechanism === "EXTERNAL") {
    const userName = userNameIn(certificate, settings.certificateLogin);
    return userName === undefined ? undefined : { userName, password: undefined, address, isLocal };
  }
  if (mechanism === "ANONYMOUS") {
    const { anonymousLogin: login } = settings;
    return login ? { userName: login.user, password: login.password, address, isLocal } : undefined;
  }
  if (mechanism === "PLAIN") {
    const first = response.indexOf(0);
    const second = response.indexOf(0, first + 1);
    if (second < 0) return undefined;
    return {
      userName: response.toString("utf8", first + 1, second),
      password: response.subarray(second + 1),
      address,
      isLocal,
    };
  }
  try {
    const table = decodeTable(response);
    const userName = asText(table.get("LOGIN"));
    const password = table.get("PASSWORD")?.data;
    return userName === undefined || password === undefined ? undefined : { userName, password, address, isLocal };
  } catch (error) {
    if (error instanceof MalformedError) return undefined;
    throw error;
  }
}
