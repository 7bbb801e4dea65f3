from mixframe._ext import offer_kernels

offer_kernels(__name__)
