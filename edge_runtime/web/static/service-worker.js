// Answers for the page's own files from the cache that offline.js fills, so that a reload works without contact.
// Data requests bypass it, so that the browser can prompt for a login.

addEventListener("fetch", (event) => {
  const { scope } = registration;
  const path = event.request.url.slice(scope.length).split(/[?#]/)[0];
  if (path === "" || path.startsWith("assets/"))
    event.respondWith(caches.match(scope + path, { cacheName: scope }).then((cached) => cached ?? fetch(event.request)));
});
