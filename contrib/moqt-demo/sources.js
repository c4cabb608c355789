// What a publisher can send. A source has draw(context, frameNumber) and close().

import { FRAME_RATE, FRAME_TIME, HEIGHT, WIDTH } from "./media.js";

const CELL = WIDTH / 32;

/** A clock, in a colour of its own. Two rows of cells give the frame's number and the source's tag. */
export function testPicture() {
  const [tag] = crypto.getRandomValues(new Uint32Array(1));
  const draw = (context, number) => {
    context.fillStyle = `hsl(${tag % 360} 45% 28%)`;
    context.fillRect(0, 0, WIDTH, HEIGHT);
    context.fillStyle = "white";
    context.fillRect(((number % (2 * FRAME_RATE)) / (2 * FRAME_RATE)) * WIDTH, 236, 14, 40);
    context.textAlign = "center";
    context.font = "64px monospace";
    const time = new Date((number * FRAME_TIME) / 1000).toTimeString().slice(0, 8);
    const hundredths = ((number % FRAME_RATE) * 100) / FRAME_RATE;
    context.fillText(`${time}.${String(hundredths).padStart(2, "0")}`, WIDTH / 2, 140);
    context.font = "24px monospace";
    context.fillText(`publisher ${tag.toString(16).padStart(8, "0")}`, WIDTH / 2, 195);
    drawBits(context, number, HEIGHT - 2 * CELL);
    drawBits(context, tag, HEIGHT - CELL);
  };
  return { draw, close() {} };
}

/** The low 32 bits of `value`, the highest on the left. */
function drawBits(context, value, top) {
  for (let bit = 0; bit < 32; bit++) {
    context.fillStyle = (value >>> (31 - bit)) & 1 ? "white" : "black";
    context.fillRect(bit * CELL, top, CELL, CELL);
  }
}

const CAMERA_ERRORS = {
  NotAllowedError: "The camera was refused. Allow it for this page, or use the test picture.",
  NotFoundError: "There is no camera. Use the test picture.",
  NotReadableError: "The camera cannot be read. Another program may have it.",
};

export async function camera() {
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
  const close = () => video.srcObject?.getTracks().forEach((track) => track.stop());
  try {
    video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { width: WIDTH, height: HEIGHT } });
    await video.play();
  } catch (error) {
    close();
    throw new Error(CAMERA_ERRORS[error.name] ?? `The camera failed: ${error.message}`);
  }
  const draw = (context) => {
    if (!video.srcObject.active) throw new Error("The camera has gone.");
    const scale = Math.max(WIDTH / video.videoWidth, HEIGHT / video.videoHeight);
    const [width, height] = [video.videoWidth * scale, video.videoHeight * scale];
    context.drawImage(video, (WIDTH - width) / 2, (HEIGHT - height) / 2, width, height);
  };
  return { draw, close };
}
