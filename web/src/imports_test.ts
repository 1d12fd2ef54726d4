/** The import rules of the page's source. */

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { posix } from "node:path";

const SOURCE_DIRECTORY = import.meta.dirname!;

/** Lists every relative import as a pair of paths under the source directory. */
function listImports(): { importer: string; imported: string }[] {
  const paths = readdirSync(SOURCE_DIRECTORY, { recursive: true, encoding: "utf8" });
  return paths.filter((path) => /\.tsx?$/.test(path)).flatMap((path) => {
    const importer = path.replaceAll("\\", "/");
    const source = readFileSync(`${SOURCE_DIRECTORY}/${importer}`, "utf8");
    return Array.from(source.matchAll(/(?:from|import) "(\.[^"]+)"/g), ([, specifier]) => ({
      importer,
      imported: posix.join(posix.dirname(importer), specifier),
    }));
  });
}

function getViewName(path: string): string | undefined {
  return path.match(/^views\/([^/]+)\//)?.[1];
}

Deno.test("a view's modules are imported only by that view and by the registry", () => {
  const viewImports = listImports().filter(({ imported }) => getViewName(imported));
  assert.ok(viewImports.length > 0);
  const violations = viewImports.filter(({ importer, imported }) =>
    importer !== "views/index.ts" && getViewName(importer) !== getViewName(imported)
  );
  assert.deepEqual(violations, []);
});
