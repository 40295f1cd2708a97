// From a stored picture to a canvas with one pixel for each of its values.
const GREY = [[0, 0, 0], [255, 255, 255]];
const HEAT = [[0, 0, 4], [81, 18, 124], [183, 55, 121], [252, 137, 97], [252, 253, 191]];
const UNKNOWN = [205, 216, 232];
const VOLUME_AXES = ["depth", "height", "width"];

function colour(share, stops) {
  const place = clamp(share, 0, 1) * (stops.length - 1), below = Math.min(Math.floor(place), stops.length - 2);
  return stops[below].map((value, channel) => value + (place - below) * (stops[below + 1][channel] - value));
}

// What is shown of a picture: all of an image; of a volume its projections, or the `plane` along `axis`.
// `step` gives a stored value. `shape` is the true height and width, and `size` the stored ones.
function flat(picture, axis, plane) {
  if (picture.projections && !axis) return flat(picture.projections);
  const steps = stored(picture.at, Uint8Array), [channels, ...sizes] = picture.stored, shape = picture.shape.slice(1);
  const strides = sizes.map((_, at) => sizes.slice(at + 1).reduce((a, b) => a * b, 1));
  const cut = picture.projections ? VOLUME_AXES.indexOf(axis) : -1, others = (values) => values.filter((_, at) => at !== cut);
  const offset = cut < 0 ? 0 : strides[cut] * Math.floor((Math.min(plane, shape[cut] - 1) * sizes[cut]) / shape[cut]);
  const [down, across] = others(strides), perChannel = steps.length / channels;
  const step = (channel, row, column) => steps[channel * perChannel + offset + row * down + column * across];
  return { channels, size: others(sizes), shape: others(shape), range: picture.range, step };
}

// A canvas for each channel, on the `scale` from its first colour to its last. Three channels show
// as one: in colour on a grey scale, and otherwise by the largest of them. A signal shows as curves.
function painted({ channels, size: [height, width], range: [low, high], step }, scale, stops) {
  const share = (own) => (low + (own * (high - low)) / (DATA.noValue - 1) - scale[0]) / (scale[1] - scale[0] || 1);
  if (height === 1) return [curves(channels, width, (channel, at) => step(channel, 0, at), share)];
  const colours = Array.from({ length: DATA.noValue + 1 }, (_, own) => (own === DATA.noValue ? UNKNOWN : colour(share(own), stops)));
  const largest = (_, row, column) => Math.max(step(0, row, column), step(1, row, column), step(2, row, column));
  const isColour = channels === 3, value = isColour && stops !== GREY ? largest : step;
  return Array.from({ length: isColour ? 1 : channels }, (_, channel) => {
    const pixels = new ImageData(width, height);
    pixels.data.fill(255);
    for (let row = 0, at = 0; row < height; row++) {
      for (let column = 0; column < width; column++, at += 4) {
        for (let part = 0; part < 3; part++) pixels.data[at + part] = colours[value(isColour ? part : channel, row, column)][part];
      }
    }
    const canvas = element("canvas", { width, height });
    canvas.getContext("2d").putImageData(pixels, 0, 0);
    return canvas;
  });
}

function curves(channels, length, step, share) {
  const canvas = element("canvas", { width: 600, height: 300 }), pen = canvas.getContext("2d");
  pen.lineWidth = 2;
  for (let channel = 0; channel < channels; channel++) {
    pen.beginPath();
    for (let at = 0; at < length; at++) {
      if (step(channel, at) !== DATA.noValue) pen.lineTo((600 * at) / (length - 1), 296 - 292 * share(step(channel, at)));
    }
    pen.stroke();
  }
  return canvas;
}

const ramp = (stops) => `linear-gradient(to right, ${stops.map((stop) => `rgb(${stop})`)})`;
