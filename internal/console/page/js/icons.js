// The icons, each one path on a grid of 24.

import { createSVGElement } from "./dom.js";

const iconPaths = {
  overview: "M4 20V11M9.3 20V4M14.7 20v-6M20 20V8",
  calls: "M4 8h15m-4-4 4 4-4 4M20 16H5m4-4-4 4 4 4",
  approvals: "M21 12a9 9 0 1 1-18 0 9 9 0 0 1 18 0M8 12.5l2.8 2.7L16 9.5",
  access: "M4 4h16v16H4zM4 9.5h16M4 14.8h16M10 4v16",
  servers: "M4 4h16v6.5H4zM4 13.5h16V20H4zM7.5 7.3h.01M7.5 16.8h.01",
  policy: "M6 3h8l5 5v13H6zM14 3v5h5M9.5 13h6M9.5 17h6",
  theme: "M20 14.5A8.5 8.5 0 1 1 9.5 4a7 7 0 0 0 10.5 10.5",
  leave: "M10 4H5v16h5M10 12h10m-4-4 4 4-4 4",
  search: "M17 10.5a6.5 6.5 0 1 1-13 0 6.5 6.5 0 0 1 13 0M15.5 15.5 20 20",
  close: "M6 6l12 12M18 6 6 18",
};

export const renderIcon = (name) => createSVGElement("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, createSVGElement("path", { d: iconPaths[name] }));
