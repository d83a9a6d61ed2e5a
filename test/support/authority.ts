import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { requirePackages } from "./system-packages.ts";

/** Makes a certificate authority in `folder`. All files are `NAME.key` and `NAME.pem`. */
export function createAuthority(folder: string, authority = "authority") {
  requirePackages("openssl");
  const create = (name: string, subject: string, ...options: string[]) => {
    const [keyFile, certFile] = [join(folder, `${name}.key`), join(folder, `${name}.pem`)];
    const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split(" ");
    execFileSync("openssl", [...request, "-subj", subject, "-keyout", keyFile, "-out", certFile, ...options], {
      stdio: "pipe",
    });
    return { keyFile, certFile, key: readFileSync(keyFile), cert: readFileSync(certFile) };
  };
  const root = create(authority, `/CN=${authority}`);
  const signed = ["-CA", root.certFile, "-CAkey", root.keyFile, "-addext", "subjectAltName=IP:127.0.0.1"];
  return { ca: root.cert, issue: (name: string, subject = `/CN=${name}`) => create(name, subject, ...signed) };
}
