// The addresses of one job's page and one entry's. `in` is its namespace, which is not a filter.

import { link } from "./route.js";

export const jobLink = ({ namespace, job, run }) => link("job", { in: namespace, name: job, run });

export const entryLink = ({ namespace, kind, key }) => link("entry", { in: namespace, kind, key });
