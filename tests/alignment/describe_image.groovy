// What QuPath's Bio-Formats reader makes of a file, in one line of ASCII.
import qupath.lib.images.servers.ImageServers

if (!qupath.lib.images.servers.ImageServerProvider.getInstalledImageServerBuilders().any { it.name =~ /Bio-?Formats/ })
    return println('This QuPath has no Bio-Formats.')
def support = ImageServers.getImageSupport(new File(args[0] - 'file=').toURI(), '--classname', 'BioFormatsServerBuilder')
def server = support.getBuilders()[0].build(), calibration = server.getPixelCalibration()
def channels = server.getMetadata().getChannels().collect {
    String.format('%s #%06x', it.getName().replaceAll('[^ -~]', '?'), it.getColor() & 0xffffff)
}
def values = server.readRegion(1, 900, 600, 1, 1).getRaster().getPixel(0, 0, (double[]) null).toList().take(channels.size())
println "${support.getBuilders().size()} image, ${server.getWidth()} x ${server.getHeight()}, ${server.nResolutions()} levels, " +
        "${calibration.getPixelWidthMicrons()} x ${calibration.getPixelHeightMicrons()}, ${channels.join('; ')}, ${values}"
