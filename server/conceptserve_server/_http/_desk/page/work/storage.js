// What the browser keeps, in one IndexedDB database for each person who logs in.

const STORES = ["items", "files", "settings"];

const resultOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

export class Storage {
  #database;

  static async open(person) {
    const request = indexedDB.open(`conceptserve-desk/${person}`, 1);
    request.onupgradeneeded = () => STORES.forEach((name) => request.result.createObjectStore(name));
    const storage = new Storage();
    storage.#database = await resultOf(request);
    return storage;
  }

  get(store, key) {
    return resultOf(this.#database.transaction(store).objectStore(store).get(key));
  }

  all(store) {
    return resultOf(this.#database.transaction(store).objectStore(store).getAll());
  }

  /** Runs `change` on the stores, by name. All of it is written, or none. */
  write(change, durability = "relaxed") {
    return new Promise((resolve, reject) => {
      const transaction = this.#database.transaction(STORES, "readwrite", { durability });
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
      change(Object.fromEntries(STORES.map((name) => [name, transaction.objectStore(name)])));
      transaction.commit();
    });
  }

  close() {
    this.#database.close();
  }

  erase() {
    this.close();
    return resultOf(indexedDB.deleteDatabase(this.#database.name));
  }
}
