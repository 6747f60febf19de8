// In an exported run, this follows app.js in one script.
const encoded = document.getElementById("module").textContent;
await __wbg_init({ module_or_path: Uint8Array.from(atob(encoded), (letter) => letter.charCodeAt(0)) });
