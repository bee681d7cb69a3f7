// Builds assets/, which is committed so that `go install` needs no Node.js.
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

rmSync("assets", { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: {
    console: "src/main.tsx",
    index: "src/index.html",
    icon: "src/icon.svg",
  },
  outdir: "assets",
  assetNames: "[name]",
  loader: { ".html": "copy", ".svg": "copy", ".woff2": "file" },
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome120", "firefox121", "safari17"],
  metafile: true,
});

const packages = Object.keys(metafile.inputs).flatMap(
  (path) => path.match(/(?<=node_modules\/)(?:@[^/]+\/)?[^/]+/) ?? [],
);
const licenses = [...new Set(packages)].sort().map((name) => {
  const [file] = readdirSync(`node_modules/${name}`).filter((entry) => entry.startsWith("LICENSE"));
  return `${name}\n\n${readFileSync(`node_modules/${name}/${file}`, "utf8").replaceAll("\r", "")}`;
});
writeFileSync("assets/licenses.txt", licenses.join("\n\n"));
