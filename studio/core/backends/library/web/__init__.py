"""Libraries for the browser: WebAssembly, with a JavaScript module and a page."""
