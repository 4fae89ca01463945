import { execFileSync } from 'node:child_process';
import { join } from 'node:path';

/** Writes a new self-signed certificate for `localhost`, and its key, into `folder`. */
export function makeCertificate(folder: string) {
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=localhost';
  const output = ['-addext', 'subjectAltName=DNS:localhost', '-keyout', key, '-out', cert];
  execFileSync('openssl', [...request.split(' '), ...output], { stdio: 'ignore' });
  return { cert, key };
}
