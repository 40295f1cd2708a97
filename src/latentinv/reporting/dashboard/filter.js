// The filter. This repeats `Catalogue.matching` of filtering.py, with its grammar and its catalogue.
const FILTER = DATA.filter;
const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
class Refusal extends Error {
  constructor(message, ...parts) {
    super(FILTER.messages[message].replace(/\{(\d)\}/g, (_, place) => parts[place]));
  }
}

const isNumber = (value) => typeof value === "number";
const unquoted = (word) => (/^["']/.test(word) ? word.slice(1, -1) : word);
const valueOf = (text) => (new RegExp(`^${FILTER.patterns.number}$`).test(text) ? Number(text) : text.replaceAll(" ", ""));

// The runs for which all terms of the filter hold.
function matching(text) {
  const terms = termsOf(text.toLowerCase());
  return DATA.runs.filter((run) => terms.every((term) => holds(term, run.place)));
}

function termsOf(text) {
  const terms = [], rest = () => text.replace(/^[ ,\t\n]+|[ ,\t\n]+$/g, "");
  while (rest()) {
    const found = text.match(`^${FILTER.patterns.term}`);
    if (!found) throw new Refusal("unreadable", rest());
    const [whole, gap, negation, name, sign, listed] = found;
    const words = listed.match(new RegExp(FILTER.patterns.value, "g")).map(unquoted), values = words.map(valueOf);
    text = text.slice(whole.length);
    if (name) terms.push(condition(Boolean(negation), name, sign, values));
    else if (listed === "or") throw new Refusal("or");
    else if (gap.includes(",") && !negation && terms.length && continues(terms.at(-1), values[0])) terms.at(-1).values.push(...values);
    else terms.push({ negated: Boolean(negation), values: words });
  }
  return terms;
}

function condition(negated, name, sign, values) {
  if (!Object.hasOwn(FILTER.names, name)) throw new Refusal("unknown", name);
  const keys = FILTER.names[name];
  if (keys.length > 1) throw new Refusal("ambiguous", name, keys.join(" or "));
  if (sign in ORDERS) {
    if (values.length > 1 || !isNumber(values[0])) throw new Refusal("no number", name, sign);
    if (!FILTER.fields[keys[0]].some((own) => isNumber(own[0]))) throw new Refusal("not numeric", name, sign);
  }
  return { negated: negated !== (sign === "!="), key: keys[0], sign, values };
}

function continues(term, value) {
  if (!term.key || term.sign in ORDERS) return false;
  return isNumber(value) || FILTER.fields[term.key].some((own) => own.includes(value));
}

function holds({ negated, key, sign, values }, place) {
  const own = FILTER.fields[key ?? "status"][place];
  if (!key) return negated !== values.some((word) => (FILTER.states.includes(word) ? own : FILTER.text[place]).includes(word));
  if (sign in ORDERS) return negated !== (isNumber(own[0]) && ORDERS[sign](own[0], values[0]));
  return negated !== values.some((value) => own.includes(value));
}
