// What a headset shows: the camera's picture, and a caption below it. Each is a canvas on a rectangle.

import { h } from "../shared/dom.js";
import { t } from "../shared/words.js";

// In metres from the eyes. It is small enough to leave the real robot in sight below and beside it.
const [DISTANCE_M, WIDTH_M, BOTTOM_M] = [1.3, 1.1, -0.25];
const [CAPTION_W, CAPTION_H] = [1024, 256];
const STALE_MS = 700; // a picture that has frozen must not be steered by
const COLOURS = { good: "#4fd08a", warn: "#f2b750", bad: "#ff7d75", muted: "#e9ecf2" };

const VERTEX = `
uniform mat4 projection, view;
uniform vec4 seat, place; // (x, y, z, heading), and (width, height, bottom, distance)
attribute vec2 corner;
varying vec2 at;
void main() {
  at = vec2(corner.x, 1.0 - corner.y);
  float x = (corner.x - 0.5) * place.x, c = cos(seat.w), s = sin(seat.w);
  vec3 point = vec3(c * x - s * place.w, place.z + corner.y * place.y, -s * x - c * place.w);
  gl_Position = projection * view * vec4(seat.xyz + point, 1.0);
}`;
const FRAGMENT = `
precision mediump float;
uniform sampler2D image;
varying vec2 at;
void main() { gl_FragColor = vec4(texture2D(image, at).rgb, 1.0); }`;

function program(gl) {
  const made = gl.createProgram();
  for (const [kind, source] of [
    [gl.VERTEX_SHADER, VERTEX],
    [gl.FRAGMENT_SHADER, FRAGMENT],
  ]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(made, shader);
  }
  gl.bindAttribLocation(made, 0, "corner");
  gl.linkProgram(made);
  if (!gl.getProgramParameter(made, gl.LINK_STATUS)) throw new Error(gl.getProgramInfoLog(made));
  gl.useProgram(made);
  gl.bindBuffer(gl.ARRAY_BUFFER, gl.createBuffer());
  gl.bufferData(gl.ARRAY_BUFFER, new Float32Array([0, 0, 1, 0, 0, 1, 1, 1]), gl.STATIC_DRAW);
  gl.enableVertexAttribArray(0);
  gl.vertexAttribPointer(0, 2, gl.FLOAT, false, 0, 0);
  return made;
}

/** Lines no wider than `width`, broken between words, or between characters where there are no spaces. */
function wrapped(pen, text, width) {
  const lines = [""];
  for (const piece of text.match(/[!-~]+ ?|[^]/gu) ?? []) {
    if (lines.at(-1) && pen.measureText(lines.at(-1) + piece).width > width) lines.push("");
    lines[lines.length - 1] += piece;
  }
  return lines;
}

function write(canvas, [tone, text, stop, help]) {
  const pen = canvas.getContext("2d");
  const box = (colour, ...bounds) => ((pen.fillStyle = colour), pen.fillRect(...bounds));
  const font = (size) => (pen.font = `600 ${size}px system-ui, sans-serif`);
  Object.assign(pen, { textAlign: "center", textBaseline: "middle" });
  box("#181c24", 0, 0, CAPTION_W, CAPTION_H);
  box("#d41c1c", 0, 186, 300, 70);
  font(32);
  pen.fillStyle = "#fff";
  pen.fillText(stop, 150, 222, 280);
  font(28);
  pen.fillStyle = "#9aa4b5";
  pen.fillText(help, 662, 222, 690);
  const size = [44, 34].find((each) => font(each) && wrapped(pen, text, 980).length * each < 140) ?? 26;
  font(size);
  pen.fillStyle = COLOURS[tone];
  const lines = wrapped(pen, text, 980).slice(0, 5);
  lines.forEach((line, index) => pen.fillText(line, 512, 93 + (index - (lines.length - 1) / 2) * size * 1.25));
}

export class Screen {
  #caption = h("canvas", { width: CAPTION_W, height: CAPTION_H });
  #picture = null;
  #shown = {};

  /** `camera` is the console's card, if the robot has a camera. */
  constructor(gl, camera, signal) {
    const made = program(gl);
    this.gl = gl;
    this.where = Object.fromEntries(
      ["projection", "view", "seat", "place"].map((it) => [it, gl.getUniformLocation(made, it)]),
    );
    this.textures = { picture: gl.createTexture(), caption: gl.createTexture() };
    this.hasCamera = Boolean(camera);
    camera?.addEventListener("picture", ({ target }) => (this.#picture = { canvas: target, atMs: performance.now() }), {
      signal,
    });
  }

  /** `seat` is {at, heading}, as in frames.js. `words` are [tone, text, how to stop, help]. */
  draw(layer, views, seat, [tone, text, stop, help]) {
    const { gl, where } = this;
    const picture = performance.now() - this.#picture?.atMs < STALE_MS ? this.#picture : null;
    const words = [tone, text, stop, picture || !this.hasCamera ? help : t("No live picture.")];
    if (picture && picture !== this.#shown.picture) this.#upload("picture", picture.canvas);
    if (words.join() !== this.#shown.words) {
      write(this.#caption, words);
      this.#upload("caption", this.#caption);
    }
    this.#shown = { picture, words: words.join() };

    gl.uniform4f(where.seat, -seat.at[1], seat.at[2], -seat.at[0], seat.heading);
    const captionM = (WIDTH_M * CAPTION_H) / CAPTION_W;
    for (const view of views) {
      const { x, y, width, height } = layer.getViewport(view);
      gl.viewport(x, y, width, height);
      gl.uniformMatrix4fv(where.projection, false, view.projectionMatrix);
      gl.uniformMatrix4fv(where.view, false, view.transform.inverse.matrix);
      this.#rectangle("caption", WIDTH_M, captionM, BOTTOM_M - captionM);
      if (!picture) continue;
      const metres = WIDTH_M / Math.max(picture.canvas.width, picture.canvas.height);
      this.#rectangle("picture", picture.canvas.width * metres, picture.canvas.height * metres, BOTTOM_M);
    }
  }

  #upload(name, canvas) {
    const { gl } = this;
    gl.bindTexture(gl.TEXTURE_2D, this.textures[name]);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, gl.RGBA, gl.UNSIGNED_BYTE, canvas);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.LINEAR);
    for (const way of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(gl.TEXTURE_2D, way, gl.CLAMP_TO_EDGE);
  }

  #rectangle(name, widthM, heightM, bottomM) {
    const { gl } = this;
    gl.bindTexture(gl.TEXTURE_2D, this.textures[name]);
    gl.uniform4f(this.where.place, widthM, heightM, bottomM, DISTANCE_M);
    gl.drawArrays(gl.TRIANGLE_STRIP, 0, 4);
  }
}
