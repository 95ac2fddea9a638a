// The editor's two global objects. ComfyUI serves web/ at /extensions/<pack>/ and these at /scripts/.

export { api } from "../../../scripts/api.js";
export { app } from "../../../scripts/app.js";
