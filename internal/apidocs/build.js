// Builds assets/, which is committed so that `go install` needs no Node.js.
import { copyFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

rmSync("assets", { recursive: true, force: true });
await build({
  entryPoints: ["src/page.ts", "src/page.css"],
  outdir: "assets",
  loader: { ".md": "text" },
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome120", "firefox121", "safari17"],
});

// The viewer is not bundled with the page, so that its large file changes only with its version.
const viewer = "node_modules/rapidoc";
copyFileSync(`${viewer}/dist/rapidoc-min.js`, "assets/rapidoc.js");
const licenses = ["LICENSE.txt", "dist/rapidoc-min.js.LICENSE.txt"].map((file) => readFileSync(`${viewer}/${file}`));
writeFileSync("assets/licenses.txt", `rapidoc\n\n${licenses.join("\n\n")}`.replaceAll("\r", ""));
