// Routing. The URL fragment selects a run or the statistics; without one, the run list is shown.

import { showRunList } from "./run-list.js";
import { showRun } from "./run.js";
import { showStatistics } from "./statistics.js";

const STATISTICS_ROUTE = "/stats"; // A run id cannot contain a slash.
const mainElement = document.querySelector("main");
let viewController = new AbortController();

function showCurrentRoute() {
  viewController.abort();
  viewController = new AbortController();
  const { signal } = viewController, route = location.hash.slice(1);
  mainElement.replaceChildren();
  document.title = "zoo";
  if (route === STATISTICS_ROUTE) showStatistics(mainElement, signal);
  else if (route) showRun(mainElement, route, signal);
  else showRunList(mainElement, signal);
}

addEventListener("hashchange", showCurrentRoute);
showCurrentRoute();
