/* Mending three habits of paho's receiving thread for which it has no setting. It allocates whatever length a
 * packet announces, and crashes under TLS if that fails; it sleeps for 100 ms after each idle second; and it
 * spins on a WebSocket that ends inside a packet. The daemon defines recv, SSL_read and usleep, which paho
 * then calls in place of the libraries' own. On all other threads they do what they always do. */
#ifndef SLMD_MQTT_PAHO_SHIM_H
#define SLMD_MQTT_PAHO_SHIM_H

#include "daemon/mqtt/client.h"
#include "daemon/mqtt/reframe.h"

struct paho_shim {
    struct mqtt *mqtt;
    bool uses_websocket;
    struct trim trim;
    struct reframe reframe;
};

/* For the calling thread, which has just read a CONNACK, until it ends with that connection. */
void paho_shim_attach(struct paho_shim *hooks, struct mqtt *mqtt, bool uses_websocket,
                      size_t max_packet_bytes);

#endif
