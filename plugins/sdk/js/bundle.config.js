// For the bundler: the host provides the package's interfaces, and the engine knows current JavaScript.

export default { external: [/^sandlot:/], transform: { target: "es2022" } };
