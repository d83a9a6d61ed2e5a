import { createSecureContext, type SecureContextOptions } from "node:tls";
import { EtcdClient } from "../../cluster/etcd/client.ts";
import { EtcdError } from "../../cluster/etcd/json-api.ts";
import { HistoryMismatchError } from "../../cluster/etcd/layout.ts";
import { NameTakenError } from "../../cluster/etcd/lease.ts";
import { BrokerError } from "../../runtime/broker-error.ts";
import { StartupError } from "../startup-error.ts";
import type { ClusterSettings } from "./settings.ts";

/** Throws `StartupError` for settings that cannot work. It connects on first use. */
export function createEtcdClient({ etcd, etcdTls, etcdUser, etcdPassword }: ClusterSettings): EtcdClient {
  if (etcd.length === 0) throw new StartupError("give --etcd the client URLs of etcd's members");
  for (const endpoint of etcd) {
    // The message leaves the URL out, as it may hold a password.
    if (!/^https?:\/\/[^@/?#]+\/?$/i.test(endpoint) || !URL.canParse(endpoint)) {
      throw new StartupError("--etcd is wrong: use URLs such as http://10.0.0.1:2379, with no user and no path");
    }
    if (etcdTls && !/^https/i.test(endpoint)) {
      throw new StartupError(`etcd has TLS settings, but ${endpoint} would not use them: write https://`);
    }
  }
  if ((etcdUser === undefined) !== (etcdPassword === undefined)) {
    throw new StartupError("logging in to etcd takes both --etcd-user and LEVERET_ETCD_PASSWORD");
  }
  const credentials = etcdUser === undefined ? undefined : { name: etcdUser, password: etcdPassword! };
  return new EtcdClient({ endpoints: etcd, tls: etcdTls && usableTls("etcd", etcdTls), credentials });
}

/** A certificate's file may hold its key too. */
export function usableTls<Options extends SecureContextOptions>(subject: "etcd" | "cluster", given: Options): Options {
  const options = { key: given.cert, ...given };
  try {
    createSecureContext(options);
    return options;
  } catch (error) {
    const cure = `check --${subject}-cert-file and --${subject}-key-file`;
    throw new StartupError(`a certificate cannot be used (${(error as Error).message}): ${cure}`, { cause: error });
  }
}

/** Turns a failure that etcd or its settings are to blame for into one line for the operator. */
export function explainEtcdError(error: unknown): unknown {
  if (error instanceof HistoryMismatchError || error instanceof NameTakenError) {
    return new StartupError(error.message, { cause: error });
  }
  if (error instanceof BrokerError) return new StartupError(error.message, { cause: error });
  if (!(error instanceof EtcdError)) return error;
  if (error.isFull) return new StartupError(`etcd is full (${error.message})`, { cause: error });
  const message =
    error.outcome === "refused"
      ? `etcd refuses this node (${error.message}): check --etcd-user, its password and its rights to --etcd-prefix`
      : `cannot reach etcd (${error.message}): check that it runs, and --etcd and its TLS settings`;
  return new StartupError(message, { cause: error });
}
