// Number formatters. A null value is shown as a dash.

function createFormatter(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? "–" : format(value));
}

export const formatInteger = createFormatter({ maximumFractionDigits: 0 });
export const formatCompact = createFormatter({ notation: "compact", maximumSignificantDigits: 3 });
export const formatPercent = createFormatter({ style: "percent", minimumFractionDigits: 1 });
export const createDecimalFormatter = (digits) =>
  createFormatter({ minimumFractionDigits: digits, maximumFractionDigits: digits });
export const formatCount = (count, noun) =>
  `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

/** With enough digits to tell `value` from one that differs by `resolution`. */
export function formatMeasurement(value, resolution) {
  const getExponent = (number) => Math.floor(Math.log10(Math.abs(number)));
  const magnitude = value ? getExponent(value) : 0;
  const digits = resolution > 0 ? Math.max(magnitude - getExponent(resolution) + 2, 3) : 12;
  const isExtreme = magnitude >= 15 || magnitude <= -7;
  return value.toLocaleString("en", {
    maximumSignificantDigits: Math.min(Math.max(digits, isExtreme ? 1 : magnitude + 1), 15),
    notation: isExtreme ? "scientific" : "standard",
    useGrouping: "min2", // A year has no separator.
  });
}
