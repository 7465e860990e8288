#!/bin/sh
# Rebuilds three.min.js from the npm package `three`, keeping only what the console uses. Needs npm.
set -eu
THREE=0.188.0
ESBUILD=0.28.2
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
npm install --silent --no-audit --no-fund --prefix . "three@$THREE" "esbuild@$ESBUILD"
used=$(grep -oh 'THREE\.[A-Za-z0-9]*' "$here"/../console/*.js | cut -d. -f2 | LC_ALL=C sort -u | grep -vx OrbitControls | paste -sd,)
cat >entry.js <<END
export { $used } from "three";
export { OrbitControls } from "three/addons/controls/OrbitControls.js";
END
node_modules/.bin/esbuild entry.js --bundle --minify --format=esm --target=es2022 --legal-comments=none \
    --banner:js="/* three.js $THREE, under the MIT licence in LICENSE.txt. Made by build.sh. */" \
    --outfile="$here/three.min.js"
cp node_modules/three/LICENSE "$here/LICENSE.txt"
