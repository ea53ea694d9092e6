// The two figures that lead every view: what a user feels, which kernels and probes cannot pad.

import { duration, percent, served } from "../lib/format.js";
import { html } from "../lib/html.js";
import { Figure } from "./layout.js";
import { Meter } from "./marks.js";

export const Headline = ({ counts }) => html`
  <${Figure} label="Compile time avoided" value=${percent(counts.avoided_share)}
    hint="This is the time saved, as a share of that and the time spent compiling or waiting.">
    <${Meter} tone="hit" share=${counts.avoided_share ?? 0} />
    <span>${duration(counts.compile_seconds)} still spent compiling</span>
  <//>
  <${Figure} label="Functions served" value=${served(counts)}
    hint="These compiled functions came whole from the cache. Each rank counts its own.">
    <${Meter} tone="hit" share=${counts.functions_served / counts.functions || 0} />
    <span>${percent(counts.hit_rate)} of lookups hit, in all layers</span>
  <//>`;
