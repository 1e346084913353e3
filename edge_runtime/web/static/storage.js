// Values that survive a reload, in IndexedDB. Unlike localStorage, it has room for photos.

const STORES = { unsent: { keyPath: "id", autoIncrement: true }, overviews: {}, drafts: {} };
let databasePromise;

function openDatabase() {
  const request = indexedDB.open("damsight", 1);
  request.onupgradeneeded = () =>
    Object.entries(STORES).forEach(([name, options]) => request.result.createObjectStore(name, options));
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

// Calls `method` of the object store `name`. Resolves to its result once the transaction is on disk.
export async function callStore(name, method, ...parameters) {
  const database = await (databasePromise ??= openDatabase());
  const mode = method.startsWith("get") ? "readonly" : "readwrite";
  const transaction = database.transaction(name, mode, { durability: "strict" });
  const request = transaction.objectStore(name)[method](...parameters);
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}
