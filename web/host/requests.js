// Sends requests to the routes that Graft adds to ComfyUI's server. A refusal is thrown, in the server's own words.

import { api } from "./comfyui.js";

/** @typedef {Record<string, string> | string[][]} Parameters */

/**
 * @param {string} path What follows /graft/.
 * @param {Parameters} [parameters]
 */
export async function get(path, parameters = {}) {
  const response = await request(path, parameters, { method: "GET" });
  return response.json();
}

/**
 * @param {string} path
 * @param {Parameters} parameters
 * @param {object} [body] It is sent as JSON.
 */
export function post(path, parameters, body) {
  const content = body && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  return request(path, parameters, { method: "POST", ...content });
}

/**
 * The address of a route, for a link, a picture or a player.
 * @param {string} path
 * @param {Parameters} parameters
 */
export function routeUrl(path, parameters) {
  return api.apiURL(route(path, parameters));
}

/**
 * Why a request has failed, for the user.
 * @param {unknown} error
 */
export function explain(error) {
  if (error instanceof TypeError) return "ComfyUI is not answering."; // as `fetch` throws
  return error instanceof Error ? error.message : String(error);
}

/**
 * @param {string} path
 * @param {Parameters} parameters
 * @param {RequestInit} options
 */
async function request(path, parameters, options) {
  const response = await api.fetchApi(route(path, parameters), options);
  if (!response.ok) throw new Error((await response.text()) || `/graft/${path} answered ${response.status}.`);
  return response;
}

/**
 * @param {string} path
 * @param {Parameters} parameters
 */
function route(path, parameters) {
  return `/graft/${path}?${new URLSearchParams(parameters)}`;
}
