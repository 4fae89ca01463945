import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { extname } from 'node:path';
import { fileURLToPath } from 'node:url';

const TYPES: Record<string, string> = {
  '.html': 'text/html; charset=utf-8',
  '.css': 'text/css; charset=utf-8',
  '.js': 'text/javascript; charset=utf-8',
  '.svg': 'image/svg+xml',
};

const inPackage = (path: string): string => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** The patterns allow no dot or slash in a name, so no path leaves its folder. */
function fileOf(path: string): string | undefined {
  if (path === '/') return inPackage('src/dashboard/static/index.html');
  if (/^\/[a-z]+\.(css|svg)$/.test(path)) return inPackage(`src/dashboard/static${path}`);
  if (/^\/(page|shared)\/[a-z-]+\.js$/.test(path)) return inPackage(`dist/dashboard${path}`);
  const [, chartFile] = /^\/uplot\/(uPlot\.iife\.min\.js|uPlot\.min\.css)$/.exec(path) ?? [];
  return chartFile && createRequire(import.meta.url).resolve(`uplot/dist/${chartFile}`);
}

/** One of the page's own files, or undefined. */
export async function readAsset(path: string): Promise<{ type: string; body: Buffer } | undefined> {
  const file = fileOf(path);
  if (file === undefined) return undefined;
  try {
    return { type: TYPES[extname(file)], body: await readFile(file) };
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}
