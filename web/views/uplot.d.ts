// The vendored uPlot has the types of the npm package. Keep the two at the same version.
declare module "*/vendor/uPlot.esm.js" {
  import uPlot from "uplot";
  export default uPlot;
}
