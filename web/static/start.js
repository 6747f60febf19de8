import init from "./app.js";

/**
 * Every file beneath what was dropped, named by its path. The page's own code calls this.
 * @param {DataTransfer} transfer
 * @returns {Promise<FormData>}
 */
globalThis.droppedFiles = async (transfer) => {
  const form = new FormData();
  // Both have to be taken before the first await, after which the drop is over.
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const dropped = items.map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));

  /** @param {FileSystemEntry} entry */
  const add = async (entry) => {
    if (entry.isFile) {
      return form.append("file", await new Promise((done, fail) => entry.file(done, fail)), entry.fullPath.slice(1));
    }
    const reader = entry.createReader();
    for (let some; (some = await new Promise((done, fail) => reader.readEntries(done, fail))).length > 0; ) {
      for (const child of some) await add(child);
    }
  };
  for (const { entry, file } of dropped) {
    if (entry?.isDirectory) await add(entry);
    else form.append("file", file);
  }
  return form;
};

const splash = document.querySelector(".notice");
try {
  await init();
  splash.remove();
} catch (error) {
  splash.textContent = `The report cannot start: ${error}`;
}
